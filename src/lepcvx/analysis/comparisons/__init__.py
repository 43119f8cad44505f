"""What a pooled answer is compared with: the direct estimate, random-effects weights, and subgroups."""
