"""Learning from demonstrations, and finding which features the expert acts on."""
