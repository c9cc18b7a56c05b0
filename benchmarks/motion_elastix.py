"""Registers a scan with itk-elastix's groupwise PCA, for benchmarks/motion.py.

It runs in an environment that has itk-elastix, and prints the CPU seconds that it took:

    python benchmarks/motion_elastix.py IN.npy OUT.npy X,Y,Z_MM [PARAMETER=VALUE ...]
"""

import sys
import time

import itk
import numpy as np

source, target, spacing, *changes = sys.argv[1:]
image = itk.image_from_array(np.ascontiguousarray(np.load(source).T, np.float32))
image.SetSpacing([*map(float, spacing.split(",")), 1.0])
parameters = itk.ParameterObject.New()
settings = parameters.GetDefaultParameterMap("groupwise")
settings["Metric"] = ["PCAMetric2"]
for change in changes:
    name, values = change.split("=")
    settings[name] = values.split(",")
parameters.AddParameterMap(settings)
start = time.process_time()
result, _ = itk.elastix_registration_method(image, image, parameter_object=parameters)
print(time.process_time() - start)
np.save(target, itk.array_from_image(result).T)
