#include "launcher/report/chart.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "core/units.h"
#include "launcher/report/html.h"

namespace plait {
namespace {

// The plot's edges. The axis of tokens lies above 0.
constexpr double left = 66;
constexpr double right = 540;
constexpr double top = 10;
constexpr double bottom = 254;
constexpr double width = right + 20;
constexpr double height = bottom + 26;
constexpr double token_axis_height = 16;
constexpr int line_buckets = 240;
constexpr int tooltip_buckets = 60;
constexpr std::size_t most_dots = 30;

// Adjacent points.
struct Bucket {
  double first_x = 0;
  double last_x = 0;
  Index count = 0;
  double mean = 0;
  double least = 0;
  double most = 0;

  double middle() const { return (first_x + last_x) / 2; }
};

std::map<int, Bucket> buckets_of(const Curve& curve, const ChartAxis& x, int count) {
  std::map<int, Bucket> buckets;
  for (const auto [at, value] : curve.points) {
    Bucket& bucket = buckets[std::min(count - 1, static_cast<int>(x.fraction(at) * count))];
    if (bucket.count == 0) bucket = {.first_x = at, .least = value, .most = value};
    bucket.last_x = at;
    bucket.mean += (value - bucket.mean) / ++bucket.count;
    bucket.least = std::min(bucket.least, value);
    bucket.most = std::max(bucket.most, value);
  }
  return buckets;
}

ChartAxis horizontal_axis(const Chart& chart) {
  ChartAxis x = {.first_pixel = left, .last_pixel = right};
  for (const Curve& curve : chart.curves) {
    for (const Point& point : curve.points) x.include(point.x);
  }
  x.open_up(1);
  return x;
}

ChartAxis vertical_axis(const Chart& chart) {
  ChartAxis y = {.first_pixel = bottom, .last_pixel = top};
  for (const Curve& curve : chart.curves) {
    for (const Point& point : curve.points) y.include(std::min(point.value, curve.ceiling));
  }
  if (chart.scale == Chart::Scale::from_zero) y.include(0);
  const bool starts_at_zero = chart.scale == Chart::Scale::from_zero && y.least == 0 && y.most > 0;
  if (chart.scale == Chart::Scale::logarithmic && y.least > 0) {
    y = {bottom, top, true, std::log10(y.least), std::log10(y.most)};
  }
  y.open_up(y.most == 0 ? 1 : std::abs(y.most) / 10);
  const double margin = (y.most - y.least) / 25;
  y.most += margin;
  if (!starts_at_zero) y.least -= margin;
  return y;
}

std::string text_at(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     text);
}

std::string draw_axes(const Chart& chart, const ChartAxis& x, const ChartAxis& y) {
  constexpr double unit_end = left - 26;
  std::string svg;
  for (const auto& [row, label] : y.ticks()) {
    svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", left, row, right);
    svg += text_at(left - 6, row + 4, "end", label);
  }
  for (const auto& [column, label] : x.ticks(/*closest=*/1)) {
    svg += fmt::format(R"(<path class="grid" d="M{:.1f} {}V{}"/>)", column, top, bottom);
    svg += text_at(column, bottom + 19, "middle", label);
  }
  svg += text_at(unit_end, bottom + 19, "end", chart.x_unit + "s");
  if (chart.tokens_per_step == 0) return svg;

  ChartAxis tokens = x;
  tokens.least *= chart.tokens_per_step;
  tokens.most *= chart.tokens_per_step;
  for (const auto& [column, label] : tokens.ticks(/*closest=*/1)) {
    svg += fmt::format(R"(<path class="tick" d="M{:.1f} {}v-4"/>)", column, top);
    svg += text_at(column, top - 9, "middle", label);
  }
  return svg + text_at(unit_end, top - 9, "end", "tokens");
}

// From the back to the front.
struct Layers {
  std::string bands;
  std::string lines;
  std::string validation;
};

void draw_curve(const Curve& curve, const ChartAxis& x, const ChartAxis& y, Layers& layers) {
  const auto position = [&](double at, double value) {
    // Browsers are slow to dash a line that runs far beyond the picture.
    const double row = std::clamp(y.pixel(value), -4 * height, 5 * height);
    return fmt::format("{:.1f},{:.1f} ", x.pixel(at), row);
  };
  std::string line;
  std::string upper;
  std::string lower;
  std::string dots;
  const std::map<int, Bucket> buckets = buckets_of(curve, x, line_buckets);
  for (const auto& [column, bucket] : buckets) {
    line += position(bucket.middle(), bucket.mean);
    upper += position(bucket.middle(), bucket.most);
    lower.insert(0, position(bucket.middle(), bucket.least));
    dots += "M" + position(bucket.middle(), bucket.mean) + "h0";
  }
  const bool is_faint = curve.look == Curve::Look::faint;
  const bool is_validation = curve.look == Curve::Look::validation;
  const auto element = [&](std::string_view tag, std::string_view kind, const std::string& shape) {
    return fmt::format(R"(<{} class="{}{}" {} {}="{}"/>)", tag, kind, is_faint ? " faint" : "",
                       run_style(curve.run), tag == "path" ? "d" : "points", shape);
  };
  if (buckets.size() < curve.points.size())
    layers.bands += element("polygon", "band", upper + lower);
  std::string& layer = is_validation ? layers.validation : layers.lines;
  layer += element("polyline", "line", line);
  if (buckets.size() <= (is_faint ? 1 : most_dots)) layer += element("path", "dots", dots);
  if (is_validation) {
    const Point best = *lowest_point(curve.points);
    layer += fmt::format(R"(<circle class="ring" {} cx="{:.1f}" cy="{:.1f}" r="5.5"/>)",
                         run_style(curve.run), x.pixel(best.x), y.pixel(best.value));
  }
}

// An inner SVG hides what leaves the plot at the top or the bottom.
std::string draw_curves(const Chart& chart, const ChartAxis& x, const ChartAxis& y) {
  Layers layers;
  for (const Curve& curve : chart.curves) {
    if (!curve.points.empty()) draw_curve(curve, x, y, layers);
  }
  return fmt::format(R"(<svg y="{0}" width="{1}" height="{2}" viewBox="0 {0} {1} {2}">)"
                     "\n{3}\n{4}\n{5}</svg>",
                     top, width, bottom - top + 2, layers.bands, layers.lines, layers.validation);
}

std::string describe(const Bucket& bucket, std::string_view x_unit) {
  const auto label = [](double value) {
    const bool is_large = std::abs(value) >= 1000 && std::abs(value) < 1e15;
    return is_large ? format_count(std::llround(value)) : fmt::format("{:.6g}", value);
  };
  if (bucket.count == 1) {
    return fmt::format("{} {}: {}", x_unit, label(bucket.first_x), label(bucket.mean));
  }
  return fmt::format("{}s {} to {}: mean {}, from {} to {}", x_unit, label(bucket.first_x),
                     label(bucket.last_x), label(bucket.mean), label(bucket.least),
                     label(bucket.most));
}

// Invisible strips, whose titles a browser shows under the pointer.
std::string draw_tooltips(const Chart& chart, const ChartAxis& x) {
  std::map<int, std::string> texts;
  for (const Curve& curve : chart.curves) {
    const std::string name =
        escape_html(curve.name) + (curve.look == Curve::Look::validation ? ", validation" : "");
    for (const auto& [strip, bucket] : buckets_of(curve, x, tooltip_buckets)) {
      texts[strip] += fmt::format("{}, {}\n", name, describe(bucket, chart.x_unit));
    }
  }
  constexpr double strip_width = (right - left) / tooltip_buckets;
  std::string svg;
  for (const auto& [strip, text] : texts) {
    svg += fmt::format(
        R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)",
        left + strip * strip_width, top, strip_width, bottom - top, text);
  }
  return svg;
}

}  // namespace

std::string draw_chart(const Chart& chart) {
  if (std::ranges::all_of(chart.curves, [](const Curve& curve) { return curve.points.empty(); })) {
    return "";
  }
  const ChartAxis x = horizontal_axis(chart);
  const ChartAxis y = vertical_axis(chart);
  const std::string note =
      chart.note.empty() ? "" : " <small>" + escape_html(chart.note) + "</small>";
  const double first_row = chart.tokens_per_step == 0 ? 0 : -token_axis_height;
  return fmt::format(
      "<figure><figcaption>{0}{1}</figcaption>\n"
      "<svg viewBox=\"0 {2} {3} {4}\" role=\"img\" aria-label=\"{0}\">\n{5}\n{6}\n{7}</svg>"
      "</figure>\n",
      escape_html(chart.title), note, first_row, width, height - first_row, draw_axes(chart, x, y),
      draw_curves(chart, x, y), draw_tooltips(chart, x));
}

// Okabe and Ito's colours, which the colour-blind can tell apart. Dashes let one curve show
// through another that matches it, as curves of different layouts should.
std::string run_style(int run) {
  constexpr std::string_view colors[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                         "#d55e00", "#56b4e9", "#888888"};
  constexpr std::string_view dashes[] = {"none", "6 4", "2 4", "10 3 2 3"};
  return fmt::format(R"(color="{}" stroke-dasharray="{}")", colors[run % std::size(colors)],
                     dashes[run % std::size(dashes)]);
}

}  // namespace plait
