"""Parts of networks that have a kernel for each of their two passes."""
