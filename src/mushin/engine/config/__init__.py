"""Everything that imports Hydra, hydra-zen or OmegaConf."""
