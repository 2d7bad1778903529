"""Photos: their statuses, decoding and checksums, and a user's folder of them."""
