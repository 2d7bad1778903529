"""What each portal calls its columns, and what its codes mean."""
