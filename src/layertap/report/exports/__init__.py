"""Results for other programs: JSON, JUnit, CSV and overlays for viewers."""
