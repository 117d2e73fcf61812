"""What SQL cannot do: attribution, launch matching, ceilings, the sensor's response and the energy fit."""
