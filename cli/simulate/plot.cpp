#include "cli/simulate/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace troupe::cli {
namespace {

/// The area inside the axes, in a picture of 480 by 250.
constexpr double left = 56;
constexpr double right = 462;
constexpr double top = 10;
constexpr double bottom = 208;

/// The lines' colours, which the colour-blind can tell apart too.
constexpr std::array<std::string_view, 3> colours{"#0072b2", "#e69f00", "#cc79a7"};

/// Maps values from zero to a round number onto the pixels between two others.
class axis {
public:
  axis(double largest, double from, double to) : from_(from), to_(to) {
    const double least_step = (largest > 0 ? largest : 1) / 6;
    const double power = std::pow(10, std::floor(std::log10(least_step)));
    for (const double multiple : {10, 5, 2, 1})
      if (power * multiple >= least_step)
        step_ = power * multiple;
    steps_ = static_cast<int>(std::ceil(6 * least_step / step_ - 1e-9));
  }

  [[nodiscard]] double pixel(double value) const {
    return from_ + (to_ - from_) * std::min(value / (step_ * steps_), 1.0);
  }

  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= steps_; ++i)
      values.push_back(i * step_);
    return values;
  }

private:
  double from_;
  double to_;
  double step_ = 1;
  int steps_ = 1;
};

std::string grid(const axis& x, const axis& y) {
  std::string svg;
  for (const double tick : y.ticks())
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)"
                       R"(<text x="{}" y="{:.1f}" text-anchor="end">{:g}</text>)",
                       left, y.pixel(tick), right, left - 6, y.pixel(tick) + 4, tick);
  for (const double tick : x.ticks())
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{:g}</text>)", x.pixel(tick),
                       bottom + 17, tick);
  return svg;
}

std::string path_of(const plot_line& line, const axis& x, const axis& y) {
  std::string path;
  bool is_joined = false;
  for (const auto& [across, up] : line.points) {
    // With round ends, "h0" shows a lone point as a dot.
    if (std::isfinite(up))
      path += fmt::format("{}{:.1f} {:.1f}{}", is_joined ? "L" : "M", x.pixel(across), y.pixel(up),
                          is_joined ? "" : "h0");
    is_joined = std::isfinite(up);
  }
  return path;
}

} // namespace

std::string to_figure(const plot& drawn) {
  double y_max = 0;
  for (const plot_line& line : drawn.lines)
    for (const auto& [across, up] : line.points)
      y_max = std::isfinite(up) ? std::max(y_max, up) : y_max;
  const axis x(drawn.x_max, left, right);
  const axis y(y_max, bottom, top);

  std::string svg = grid(x, y);
  for (const plot_mark& mark : drawn.marks)
    svg +=
        fmt::format(R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" fill="#d00" )"
                    R"(opacity=".2"><title>{}</title></rect>)",
                    x.pixel(mark.from), top, std::max(x.pixel(mark.to) - x.pixel(mark.from), 3.0),
                    bottom - top, escape_html(mark.name));
  std::string legend;
  for (std::size_t i = 0; i < drawn.lines.size(); ++i) {
    svg += fmt::format(R"(<path d="{}" fill="none" stroke="{}" stroke-width="2" )"
                       R"(stroke-linecap="round" stroke-linejoin="round"/>)",
                       path_of(drawn.lines[i], x, y), colours.at(i));
    if (drawn.lines.size() > 1)
      legend += fmt::format(R"( <span><b style="color:{}">&#9632;</b> {}</span>)", colours.at(i),
                            escape_html(drawn.lines[i].name));
  }
  return fmt::format(R"(<figure><figcaption><b>{0}</b>{1}</figcaption>)"
                     R"(<svg viewBox="0 0 480 250" role="img" aria-label="{0}" font-size="12">{2})"
                     R"(<text x="{3}" y="245" text-anchor="middle">{4}</text></svg></figure>)"
                     "\n",
                     escape_html(drawn.title), legend, svg, (left + right) / 2,
                     escape_html(drawn.x_unit));
}

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : text)
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos)
      escaped += fmt::format("&#{};", static_cast<int>(c));
    else
      escaped += c;
  return escaped;
}

} // namespace troupe::cli
