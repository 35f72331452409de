"""Which cells an output cell needs: its pattern, the steps that made it, the cause of a slip."""
