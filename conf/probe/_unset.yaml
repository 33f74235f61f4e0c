# @package _global_
# Stands in for null, which the defaults list cannot interpolate.
{}
