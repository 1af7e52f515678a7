"""Running algorithms to the end: alone, or many in lockstep."""
