"""The networks in torch, with a file for each family of backbone."""
