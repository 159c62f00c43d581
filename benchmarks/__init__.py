"""Speed, memory and scores, each beside a peer or a physical floor in the same run."""
