// Stands in for Gloo's header, of which c10d's headers use nothing.
#pragma once
