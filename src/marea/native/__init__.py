"""The sources of the C library and its Fortran module, and the way to build them."""
