"""The run context and its parts: plan, manifest, progress, prompts, scheduler and workers."""
