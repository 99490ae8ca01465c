"""What each command computes, as a list of steps. They return results and print nothing."""
