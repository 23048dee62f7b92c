"""The likelihood of each observation, in the form that leave-one-out needs."""
