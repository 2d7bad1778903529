"""What a shared store may hold, so that it gives no place away."""
