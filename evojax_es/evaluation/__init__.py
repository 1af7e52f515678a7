"""The one door to an objective: mapped over candidates, batched, in chunks, over devices, or on the host."""
