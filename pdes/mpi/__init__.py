"""The rank interpreter: matching, protocols and collectives."""
