/* Arrays and devices, shared by all the OpenCL exports in a program. Any thread may use them.
 * A function that fails returns NULL or a number other than 0, and tecc_last_error() says why. */

/* Counts the OpenCL devices, which is 0 if there is no driver. GPUs get the lowest numbers. */
int tecc_opencl_device_count(void);

/* Returns the name of {kDLOpenCL, i} or {kDLCPU, 0}. */
const char *tecc_device_name(DLDevice device);

/* Waits until the device has done all that it was given. */
int tecc_device_sync(DLDevice device);

/* Makes a contiguous array with undefined contents. On the host it is aligned to 64 bytes. */
DLTensor *tecc_array_new(int ndim, const int64_t *shape, DLDataType dtype, DLDevice device);

/* Copies between contiguous arrays of one shape and dtype, after all earlier work on the device.
 * An array on the host may be a DLTensor of your own, and is free to use once this returns. */
int tecc_array_copy(DLTensor *to, const DLTensor *from);

/* Frees a result of tecc_array_new, or does nothing for NULL. Queued kernels still finish. */
void tecc_array_free(DLTensor *array);
