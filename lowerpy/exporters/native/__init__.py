"""What the C++ back ends share: the program, its memory, its parameter file and its build files."""
