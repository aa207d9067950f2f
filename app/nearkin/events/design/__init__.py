"""Study designs, which give each patient an index date and an outcome."""
