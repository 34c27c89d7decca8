//! Reads the shapes of an ASAP XML or a QuPath GeoJSON file.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::Point;

pub struct Shape {
    /// Its group or class; empty if it has none.
    pub class: String,
    /// Its edge, then its holes. None need be closed.
    pub rings: Vec<Vec<Point>>,
}

pub fn read(text: &str, scanned_corner: Point) -> Result<Vec<Shape>> {
    let text = text.trim_start();
    let mut shapes = if text.starts_with('<') { asap(text)? } else { geojson(text, scanned_corner)? };
    shapes.retain(|shape| shape.rings.first().is_some_and(|edge| edge.len() > 2));
    Ok(shapes)
}

fn asap(text: &str) -> Result<Vec<Shape>> {
    let document = roxmltree::Document::parse(text).context("is not valid XML")?;
    if !document.root_element().has_tag_name("ASAP_Annotations") {
        bail!("is XML, but not ASAP's");
    }
    let point = |node: roxmltree::Node| {
        // Some locales write decimal commas.
        let number = |name| {
            node.attribute(name)?.trim().replace(',', ".").parse::<f64>().ok().filter(|number| number.is_finite())
        };
        let point = number("X").zip(number("Y")).with_context(|| {
            format!("has a faulty coordinate on line {}", document.text_pos_at(node.range().start).row)
        })?;
        Ok((number("Order").unwrap_or(0.0), point.into()))
    };
    let is_area = |node: &roxmltree::Node| {
        node.has_tag_name("Annotation") && !matches!(node.attribute("Type"), Some("Dot" | "PointSet" | "Measurement"))
    };
    let shape = |node: roxmltree::Node| {
        let points = node.descendants().filter(|node| node.has_tag_name("Coordinate")).map(point);
        let mut points = points.collect::<Result<Vec<(f64, Point)>>>()?;
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let class = node.attribute("PartOfGroup").filter(|&group| group != "None").unwrap_or_default().to_owned();
        Ok(Shape { class, rings: vec![points.into_iter().map(|(_, point)| point).collect()] })
    };
    document.descendants().filter(is_area).map(shape).collect()
}

fn geojson(text: &str, origin: Point) -> Result<Vec<Shape>> {
    let root: Value = serde_json::from_str(text).context("is neither XML nor valid JSON")?;
    let features = match root.as_array().or(root["features"].as_array()) {
        Some(features) => features,
        None if root["type"] == "Feature" => std::slice::from_ref(&root),
        None => bail!("is JSON, but has no GeoJSON features"),
    };
    let mut shapes = Vec::new();
    for feature in features {
        let (properties, geometry) =
            (&feature["properties"], feature.get("geometry").context("is JSON, but has no GeoJSON features")?);
        let kind = ["objectType", "object_type"]
            .iter()
            .find_map(|key| properties[key].as_str())
            .or(feature["id"].as_str().filter(|id| id.starts_with("Path")));
        let class = &properties["classification"];
        let class = [&class["name"], &class["names"][0], class].into_iter().find_map(Value::as_str).unwrap_or_default();
        // Cells and tiles are results, not outlines.
        if kind.is_none_or(|kind| kind.to_lowercase().contains("annotation")) {
            shapes.extend(
                polygons(geometry, origin)
                    .context("has a polygon with faulty coordinates")?
                    .into_iter()
                    .map(|rings| Shape { class: class.to_owned(), rings }),
            );
        }
    }
    Ok(shapes)
}

fn polygons(geometry: &Value, [x, y]: Point) -> Option<Vec<Vec<Vec<Point>>>> {
    fn each<T>(list: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
        list.as_array()?.iter().map(read).collect()
    }
    let polygon =
        |rings: &Value| each(rings, |ring| each(ring, |point| Some([x + point[0].as_f64()?, y + point[1].as_f64()?])));
    match geometry["type"].as_str() {
        Some("Polygon") => Some(vec![polygon(&geometry["coordinates"])?]),
        Some("MultiPolygon") => each(&geometry["coordinates"], polygon),
        Some("GeometryCollection") => Some(each(&geometry["geometries"], |part| polygons(part, [x, y]))?.concat()),
        _ => Some(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Squares;

    #[test]
    fn geojson_counts_from_the_scanned_corner_in_both_directions() {
        let written = Squares { corners: vec![[100.0, 250.0]], side: 10.0 }.geojson(&[1.0], &[1.0], [100.0, 200.0]);
        let written = String::from_utf8(written).unwrap().replace("tile", "annotation");
        assert!(written.contains("[[[0,50],[10,50],"), "{written}");
        assert_eq!(read(&written, [100.0, 200.0]).unwrap()[0].rings[0][1], [110.0, 250.0]);
    }
}
