"""The part of the report that an audit gives."""
