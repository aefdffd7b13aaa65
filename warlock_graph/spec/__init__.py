"""What users declare, validated into a frozen plan."""
