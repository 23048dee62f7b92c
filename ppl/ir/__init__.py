"""The one IR: tables of scalar expressions over a flat vector of cells."""
