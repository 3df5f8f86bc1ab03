"""Where a camera may go in a splat, which follows from where the photos were taken.

All of it works in level axes, whose third points up. A camera stands at a bearing, an elevation and a distance from a
centre, and looks at that. The angles are in radians.
"""
