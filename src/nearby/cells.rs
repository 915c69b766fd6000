//! The geometry of the index: H3 cells of about 1 km across, in areas of 49 of them.

use std::f64::consts::PI;

use foldhash::HashSet;
use h3o::{CellIndex, LatLng, Resolution};
use itertools::Itertools;

use super::Spot;
use crate::model::Location;

/// MongoDB's, so that users' own queries agree.
const EARTH_RADIUS: f64 = 6_378_100.0;
const CELL: Resolution = Resolution::Eight;
const AREA: Resolution = Resolution::Six;
/// Metres from a cell's centre to its farthest point, at most, anywhere on Earth.
const CELL_REACH: f64 = 620.0;
/// The same for the cells of an area, which overhang its own hexagon.
const AREA_REACH: f64 = 4_700.0;
/// The grain of the overview: some 140 km.
const REGION: Resolution = Resolution::Three;

/// Where a post is in the index.
#[derive(Debug, Clone, Copy)]
pub struct Filing {
    /// Its cell.
    pub cell: i64,
    /// That cell's area.
    pub area: i64,
    /// Its point.
    pub spot: Location,
}

impl Filing {
    pub(super) fn new(spot: Location) -> Self {
        let cell = cell_at(spot, CELL);
        let area = cell.parent(AREA).expect("an area is coarser than a cell");
        Self { cell: number(cell), area: number(area), spot }
    }
}

/// Metres along the surface.
pub fn distance(a: Location, b: Location) -> f64 {
    point(a).distance_rads(point(b)) * EARTH_RADIUS
}

/// Every area that may have a point within `radius` metres of `centre`.
pub(super) fn areas_within(centre: Location, radius: f64) -> Vec<i64> {
    let mut found = vec![cell_at(centre, AREA)];
    let mut seen = HashSet::from_iter(found.clone());
    let mut next = 0;
    while let Some(&area) = found.get(next) {
        let neighbours = area.grid_disk::<Vec<_>>(1).into_iter().filter(|neighbour| seen.insert(*neighbour));
        found.extend(neighbours.filter(|neighbour| away(centre, *neighbour) <= radius + AREA_REACH));
        next += 1;
    }
    found.into_iter().map(number).collect()
}

/// Whether `cell` may have a point between `inner` and `outer` metres from `centre`.
pub(super) fn touches(cell: i64, centre: Location, inner: f64, outer: f64) -> bool {
    index(cell).is_some_and(|cell| (inner - CELL_REACH..=outer + CELL_REACH).contains(&away(centre, cell)))
}

/// The lowest and highest cell of an area. No other area's cell lies between them.
pub fn cells_of(area: i64) -> (i64, i64) {
    let first = index(area).and_then(|area| area.center_child(CELL)).map_or(0, number);
    // The two digits that an area lacks follow seven unused ones, at three bits each.
    (first, first | (0o77 << 21))
}

/// The area of a cell.
pub fn area_of(cell: i64) -> Option<i64> {
    index(cell)?.parent(AREA).map(number)
}

/// One spot for each region, at the area nearest to the middle of those that it has.
pub(super) fn gather(areas: Vec<i64>) -> Vec<Spot> {
    let regions = areas.into_iter().filter_map(index).into_group_map_by(|area| area.parent(REGION));
    let spot = |areas: Vec<CellIndex>| {
        let points = areas.into_iter().map(LatLng::from).collect_vec();
        let median = |degrees: fn(LatLng) -> f64| {
            points.iter().copied().map(degrees).sorted_by(f64::total_cmp).nth(points.len() / 2)
        };
        let middle = LatLng::new(median(LatLng::lat)?, median(LatLng::lng)?).ok()?;
        let nearest = points.iter().min_by(|a, b| a.distance_rads(middle).total_cmp(&b.distance_rads(middle)))?;
        let round = |radians: f64| (radians * 180e3 / PI).round() / 1e3;
        let point = Location::new(round(nearest.lat_radians()), round(nearest.lng_radians())).ok()?;
        Some(Spot { point, areas: points.len() })
    };
    regions.into_values().filter_map(spot).collect()
}

fn point(location: Location) -> LatLng {
    LatLng::new(location.lat(), location.lon()).expect("a location is finite")
}

fn cell_at(location: Location, resolution: Resolution) -> CellIndex {
    point(location).to_cell(resolution)
}

fn away(centre: Location, cell: CellIndex) -> f64 {
    point(centre).distance_rads(cell.into()) * EARTH_RADIUS
}

fn number(cell: CellIndex) -> i64 {
    u64::from(cell).cast_signed()
}

fn index(number: i64) -> Option<CellIndex> {
    number.cast_unsigned().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_point_is_beyond_the_reach_of_its_cell_or_its_area() {
        // Cells are largest in the middle of the faces of H3's icosahedron; this samples the whole Earth.
        for region in CellIndex::base_cells().flat_map(|base| base.children(Resolution::One)) {
            let area = region.center_child(AREA).unwrap();
            for cell in area.children(CELL) {
                assert!((cells_of(number(area)).0..=cells_of(number(area)).1).contains(&number(cell)));
                for corner in cell.boundary().iter() {
                    let corner = Location::new(corner.lat(), corner.lng()).unwrap();
                    assert!(away(corner, cell) < CELL_REACH - 10.0 && away(corner, area) < AREA_REACH - 100.0);
                }
            }
        }
    }
}
