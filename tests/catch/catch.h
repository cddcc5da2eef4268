// Catch2, version 2 or 3.
#pragma once

#include "config.h"

// A sanitizer is ten times slower and needs few rounds to see a fault, so long loops divide by this.
#ifdef SANITIZED
constexpr int kSlowdown = 10;
#else
constexpr int kSlowdown = 1;
#endif

#ifdef HAVE_CATCH2_V3
#include <catch2/catch_all.hpp>
using Catch::Approx;
#else
#include <catch2/catch.hpp>
#endif
