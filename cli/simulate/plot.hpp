#pragma once

#include <string>
#include <vector>

namespace troupe::cli {

struct plot_line {
  std::string name;
  /// The points, as (x, y). The line breaks where y is not finite.
  std::vector<std::pair<double, double>> points;
};

/// A stretch of the x axis, shaded and named under the pointer.
struct plot_mark {
  double from = 0;
  double to = 0;
  std::string name;
};

/// A line chart whose axes both start at zero.
struct plot {
  std::string title;
  std::string x_unit;
  double x_max = 0;
  /// The lines, of which there are at most three.
  std::vector<plot_line> lines;
  std::vector<plot_mark> marks;
};

/// Draws a plot as an HTML figure with inline SVG.
std::string to_figure(const plot& drawn);

/// Keeps text from being read as markup, in an element or an attribute.
std::string escape_html(std::string_view text);

} // namespace troupe::cli
