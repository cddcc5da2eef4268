#include "cli/io/screen.h"

// Its macros have names such as move and erase.
#define NCURSES_NOMACROS
#include <curses.h>

#include <clocale>
#include <stdexcept>

#include "common/base/text.h"

namespace ringside::cli {
namespace {

attr_t attributes_of(ScreenLine::Look look) {
  switch (look) {
    case ScreenLine::kHeading: return A_REVERSE;
    case ScreenLine::kAlarm: return A_BOLD;
    default: return A_NORMAL;
  }
}

}  // namespace

Screen::Screen() {
  std::setlocale(LC_CTYPE, "");
  if (!newterm(nullptr, stdout, stdin))
    throw std::runtime_error("TERM names no known terminal: set it, or use --once");
  cbreak();
  noecho();
  keypad(stdscr, true);
  curs_set(0);
}

Screen::~Screen() { endwin(); }

void Screen::draw(const std::vector<ScreenLine>& lines, int fixed) {
  const int count = static_cast<int>(lines.size());
  scrolled_ = std::clamp(scrolled_, 0, std::max(count - LINES, 0));
  werase(stdscr);
  for (int row = 0; row < std::min(count, LINES); ++row) {
    const auto& [text, look] = lines[row < fixed ? row : row + scrolled_];
    wattrset(stdscr, attributes_of(look));
    mvwaddnstr(stdscr, row, 0, printable(text).c_str(), COLS);
  }
  wrefresh(stdscr);
}

bool Screen::show(const std::vector<ScreenLine>& lines, int fixed, Nanos span) {
  for (const Nanos until = monotonic_now() + span; monotonic_now() < until;) {
    draw(lines, fixed);
    wtimeout(stdscr,
             static_cast<int>(std::clamp<Nanos>(until - monotonic_now(), 0, kSecond) / kMillisecond) + 1);
    const int key = wgetch(stdscr);
    if (key == 'q' || key == 'Q') return false;
    const int step = key == KEY_NPAGE || key == KEY_PPAGE ? LINES - fixed : 1;
    if (key == KEY_DOWN || key == KEY_NPAGE) scrolled_ += step;
    if (key == KEY_UP || key == KEY_PPAGE) scrolled_ -= step;
  }
  return true;
}

}  // namespace ringside::cli
