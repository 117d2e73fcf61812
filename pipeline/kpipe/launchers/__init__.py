"""Finding nsys and ncu, building their command lines, and running and stopping them."""
