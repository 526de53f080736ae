"""From a schedule to the loop IR that the back ends take. `pipeline` lists the passes."""
