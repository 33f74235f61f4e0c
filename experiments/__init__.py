"""One short script for each benchmark. conf/experiment names them."""
