"""The bridges to EngiBench, EngiOpt and the Hugging Face Hub."""

DATA_VARIABLE = "ENGIOPT_FLOW_DATA"
"""`local` gives EngiBench's problems the recipes' datasets. Workers inherit the environment."""
