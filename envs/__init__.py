"""The batched env contract, the simulators and the adapters."""
