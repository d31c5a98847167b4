"""The board: sensors, counter, RTC, NOR flash, modem and power. It knows no firmware."""
