"""The loop of generations, and its observers: stopping, history and tracking. It knows no particular algorithm."""
