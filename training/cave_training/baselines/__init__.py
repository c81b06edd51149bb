"""What CAVE is compared with. Training, editing and the measures import none of it."""
