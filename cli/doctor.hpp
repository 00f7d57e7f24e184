#pragma once

namespace troupe::cli {

struct doctor_options {
  /// The CPU's threads; 0 for every CPU that the process may use.
  unsigned threads = 0;
  bool json = false;
};

/// Lists the devices, checks each against the reference kernels and measures its ceilings. Returns
/// the exit status: 1 if a device fails. Having no GPU is no failure.
int run_doctor(const doctor_options& options);

} // namespace troupe::cli
