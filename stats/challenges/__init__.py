"""The files and metrics of GeoLifeCLEF and PlantCLEF."""
