"""Early exits: classifier heads on a network's inner layers."""
