#include <fmt/format.h>

#include "launcher/report/sections.h"

namespace plait {
namespace {

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Plait report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 76rem; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: .5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
small { font-weight: 400; opacity: .75 }
.warning { border-left: 3px solid #d55e00; padding-left: .6rem; overflow-wrap: anywhere }
.table { overflow: auto; margin-bottom: 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #8884; text-align: left }
th { font-weight: 600; vertical-align: bottom; background: Canvas }
tr > :first-child { padding-left: 0 }
tr > :first-child, :is(.settings, .sources) :is(th, td) { overflow-wrap: anywhere; min-width: 9rem }
.summary th { font-size: .85rem; line-height: 1.25 }
.summary tr > :first-child { position: sticky; left: 0; background: Canvas }
.summary tr > :not(:first-child) { text-align: right }
.summary td:not(:first-child) { white-space: nowrap }
.sources { max-height: 24rem; width: fit-content; max-width: 100% }
.sources th { position: sticky; top: 0; z-index: 1 }
.legend { position: sticky; top: 0; z-index: 1; background: Canvas; padding: .5rem 0; display: flex;
          flex-wrap: wrap; gap: 0 1.5rem; overflow-wrap: anywhere }
.charts { display: grid; gap: 1rem 2rem; align-items: end;
          grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)) }
figure { margin: 0; container-type: inline-size } figure > svg { overflow: visible }
figcaption { font-weight: 600; overflow-wrap: anywhere } figcaption small { margin-left: .4rem }
text { font-size: 11.5px; fill: currentColor; opacity: .75 }
@container (max-width: 27rem) { text { font-size: 16px } }
.grid { stroke: #8883 } .tick { stroke: #888 }
.line, .ring { fill: none; stroke: currentColor; stroke-width: 1.7; stroke-linejoin: round }
.ring { stroke-dasharray: none }
.band { fill: currentColor; opacity: .2 }
.line.faint { stroke-width: 1.1; opacity: .55; stroke-dasharray: none } .band.faint { opacity: .1 }
.dots { stroke: currentColor; stroke-width: 5; stroke-linecap: round; stroke-dasharray: none }
rect { fill: transparent } rect:hover { fill: #8883 }
</style>
<h1>Plait report</h1>
)";

}  // namespace

std::string report_page(const Runs& runs) {
  return fmt::format("{}{}{}{}{}</html>\n", head, summary_section(runs), curves_section(runs),
                     sources_section(runs), settings_section(runs));
}

}  // namespace plait
