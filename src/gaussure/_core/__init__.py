"""Values, parameters, data, linear algebra, devices, processes and the file container."""
