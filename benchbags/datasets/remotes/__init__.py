"""Publishing datasets to a remote, and downloading them."""
