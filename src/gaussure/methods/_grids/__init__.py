"""Methods that use the algebra of a grid."""
