"""Reading images, and bringing them to one time window, smoothness and grid."""
