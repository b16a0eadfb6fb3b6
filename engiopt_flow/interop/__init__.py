"""The bridges to EngiBench, EngiOpt and the Hugging Face Hub."""
