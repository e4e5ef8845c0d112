"""The order of the steps, and what each depends on. Start with `repair`."""
