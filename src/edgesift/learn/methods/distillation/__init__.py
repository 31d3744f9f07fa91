"""Knowledge distillation, from a teacher's logits or features."""
