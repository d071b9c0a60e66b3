"""Reading notebooks however they were saved, and placing their answers in a released one."""
