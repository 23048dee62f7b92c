"""One definition per family."""
